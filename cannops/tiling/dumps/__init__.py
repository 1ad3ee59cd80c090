"""The texts in which bytes reach people: the runtime's logs, DumpTensor, hex dumps and lists of numbers."""
