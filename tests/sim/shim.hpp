/* Lets the host's C++ compiler build CUDA kernels. Include this, then the .cu file, then name each
 * kernel in SIM_KERNEL. */
#pragma once

#include "tests/sim/kernel.h"

#include <math.h>
#include <new>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <tuple>
#include <utility>
#include <vector_functions.h>

/* CUDA's headers have made __global__, __device__ and the like mean nothing. */
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __shared__ thread_local /* one host thread runs a launch's blocks, one after another */
#define __launch_bounds__(...)
#define __grid_constant__

extern __thread uint3 threadIdx, blockIdx, blockDim, gridDim;

int __syncthreads_count(int predicate);

static inline void __syncthreads()
{
    __syncthreads_count(0);
}

static inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift)
{
    return (uint32_t)((uint64_t{high} << 32 | low) << shift % 32 >> 32);
}

static inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector)
{
    uint64_t bytes = uint64_t{high} << 32 | low;
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= (uint32_t)(bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
    return result;
}

/* A GPU of 1 GHz. */
static inline long long clock64()
{
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline void __nanosleep(unsigned ns)
{
    timespec time = {0, ns};
    nanosleep(&time, nullptr);
}

template <class T> static inline T __ldg(const T *address)
{
    return *address;
}

template <class T, class U> static inline T atomicAdd(T *address, U value)
{
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <class T, class U> static inline std::common_type_t<T, U> min(T a, U b)
{
    return b < a ? b : a;
}

template <class T, class U> static inline std::common_type_t<T, U> max(T a, U b)
{
    return a < b ? b : a;
}

template <auto function> struct kernel_entry;

template <class... Argument, void (*function)(Argument...)> struct kernel_entry<function> {
    using packed = std::tuple<Argument...>;
    static_assert(sizeof(packed) <= KERNEL_ARGUMENT_BYTES);

    template <size_t... i> static packed gather(void **pointers, std::index_sequence<i...>)
    {
        return {*static_cast<Argument *>(pointers[i])...};
    }

    explicit kernel_entry(const char *name)
    {
        kernel_register({name,
                         [](void *arguments, void **pointers) {
                             new (arguments)
                                 packed(gather(pointers, std::index_sequence_for<Argument...>()));
                         },
                         [](const void *arguments) {
                             std::apply(function, *static_cast<const packed *>(arguments));
                         }});
    }
};

#define SIM_KERNEL(name) static kernel_entry<name> name##_entry(#name)
