#!/bin/sh
# A C compiler that has no OpenMP, for `make test-no-openmp`.
case " $* " in *" -fopenmp "*) echo "unsupported option -fopenmp" >&2 && exit 1 ;; esac
exec cc "$@"
