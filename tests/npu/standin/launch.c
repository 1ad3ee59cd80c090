/* Binaries and launches. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "standin.h"

typedef struct { uint32_t address_offset, data_offset; } PlaceHolder;
typedef struct { int32_t id; union { uint8_t u8; uint32_t u32; uint32_t reserved[4]; } value; } Option;
typedef struct { const Option *items; size_t count; } Options;
_Static_assert(sizeof(Option) == 20 && sizeof(Options) == 16, "the vendor's sizes");

static Launch last_launch;

static uint64_t checksum(const unsigned char *bytes, size_t size) {
    uint64_t sum = 0;
    while (size--) sum = sum * 31 + *bytes++;
    return sum;
}

int aclrtBinaryLoadFromData(unsigned char *bytes, size_t size, const Options *options, Handle *handle) {
    ENTER_IN_CONTEXT();
    if (!options || !options->items || options->count != 1 || options->items[0].id != 2)
        return leave(violation(BAD_PARAMETER, "expected one option, the magic"));
    char text[256] = "";
    memcpy(text, bytes, size < sizeof text ? size : sizeof text - 1);
    Program p = {0};
    int fields = sscanf(text, "STANDIN %x %31s %63s %u %u %15s %15s %15s", &p.magic, p.kernel, p.name,
                        &p.key_count, &p.takes_sync_address, p.dtypes[0], p.dtypes[1], p.dtypes[2]);
    if (fields < 5 || p.magic != options->items[0].value.u32)
        return leave(refuse(BAD_PARAMETER, "bad binary"));
    *handle = create(BINARY, current_device());
    Object *binary = find(*handle, BINARY);
    binary->program = p;
    binary->bytes = bytes;
    binary->size = size;
    binary->number = checksum(bytes, size);
    return leave(0);
}

int aclrtBinaryUnLoad(Handle handle) {
    ENTER_IN_CONTEXT();
    Object *binary = own(handle, BINARY);
    if (!binary) return leave(BAD_PARAMETER);
    if (binary->number != checksum(binary->bytes, binary->size))
        violation(0, "the bytes were not kept alive");
    if (queued_kernel_uses(handle)) return leave(violation(BAD_PARAMETER, "a kernel still uses this"));
    release(handle);
    return leave(0);
}

/* Looks up by name, or by key when the name is NULL. */
static int get_function(Handle handle, const char *name, uint64_t key, Handle *function) {
    Object *binary = own(handle, BINARY);
    if (!binary) return BAD_PARAMETER;
    const Program *p = &binary->program;
    if (name ? p->key_count || strcmp(name, p->name) : key >= p->key_count)
        return refuse(BAD_PARAMETER, "no such kernel in the binary");
    *function = create(FUNCTION, binary->device);
    find(*function, FUNCTION)->parent = handle;
    find(*function, FUNCTION)->number = key;
    return 0;
}

int aclrtBinaryGetFunction(Handle binary, const char *name, Handle *function) {
    ENTER_IN_CONTEXT();
    return leave(get_function(binary, name, 0, function));
}

int aclrtBinaryGetFunctionByEntry(Handle binary, uint64_t key, Handle *function) {
    ENTER_IN_CONTEXT();
    return leave(get_function(binary, NULL, key, function));
}

static bool read_attributes(const Options *config, Launch *launch) {
    if (!config) return true;
    if (!config->items) return false;
    for (const Option *option = config->items; option < config->items + config->count; option++) {
        if (option->id == 1) launch->schedule_mode = option->value.u8;
        else if (option->id == 2) launch->dynamic_ub = option->value.u32;
        else return false;
    }
    return launch->schedule_mode <= 1 && launch->dynamic_ub <= (on_950() ? 229376u : 0u);
}

int aclrtLaunchKernelWithHostArgs(Handle function_handle, uint32_t blocks, Handle stream_handle,
                                  const Options *config, unsigned char *arguments, size_t size,
                                  const PlaceHolder *placeholders, size_t placeholder_count) {
    ENTER_IN_CONTEXT();
    Object *function = own(function_handle, FUNCTION), *stream = own(stream_handle, STREAM);
    Object *binary = function ? own(function->parent, BINARY) : NULL;
    if (!binary || !stream) return leave(stream ? FOREIGN_FUNCTION : FOREIGN_STREAM);
    Launch launch = {.binary = function->parent, .key = function->number, .blocks = blocks};
    if (blocks < 1 || blocks > 65535) return leave(violation(BAD_PARAMETER, "%u blocks", blocks));
    if (!read_attributes(config, &launch)) return leave(violation(BAD_PARAMETER, "bad launch attributes"));
    if (size == 0) return leave(violation(BAD_PARAMETER, "no arguments"));
    for (size_t i = 0; i < placeholder_count; i++)
        if ((size_t)placeholders[i].address_offset + 8 > size || placeholders[i].data_offset >= size)
            return leave(violation(BAD_PARAMETER, "a placeholder outside the arguments"));

    launch.arguments = allocate(size);
    for (size_t i = 0; i < placeholder_count; i++) { /* into the caller's buffer, as the real runtime does */
        uint64_t address = launch.arguments + placeholders[i].data_offset;
        memcpy(arguments + placeholders[i].address_offset, &address, 8);
    }
    memcpy(device_memory(launch.arguments, size), arguments, size);

    Launch **end = &stream->queue;
    while (*end) end = &(*end)->next;
    *end = malloc(sizeof launch);
    **end = last_launch = launch;
    stream->busy = true;
    machine.launches++;
    return leave(0);
}

int run_queue(Object *stream) {
    int status = 0;
    for (Launch *launch; (launch = stream->queue); free(launch)) {
        if (!status && !execute(launch)) status = refuse(VECTOR_CORE_FAULT, "the kernel faulted");
        stream->queue = launch->next;
        release(launch->arguments);
    }
    stream->busy = false;
    return status;
}

/* For the tests: how many launches there have been, and the last one's key, blocks and attributes. */
void standin_last_launch(uint64_t facts[5]) {
    const Launch *l = &last_launch;
    memcpy(facts, (uint64_t[]){machine.launches, l->key, l->blocks, l->schedule_mode, l->dynamic_ub}, 40);
}
