#include "tests/sim/shim.hpp"

#include "daemon/device/cuda/kernels.cu"

SIM_KERNEL(jpeg_build_tables);
SIM_KERNEL(jpeg_synchronize);
SIM_KERNEL(jpeg_build_index);
SIM_KERNEL(jpeg_locate_blocks);
SIM_KERNEL(jpeg_decode_blocks);
SIM_KERNEL(jpeg_convert_color);
SIM_KERNEL(transform_float32);
SIM_KERNEL(transform_float16);
SIM_KERNEL(transform_bfloat16);
SIM_KERNEL(transform_uint8);
SIM_KERNEL(augment_float32);
SIM_KERNEL(augment_float16);
SIM_KERNEL(augment_bfloat16);
SIM_KERNEL(augment_uint8);
