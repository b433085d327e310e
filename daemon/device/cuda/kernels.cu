/* The daemon's one module. */
#include "daemon/device/cuda/augment.cuh"
#include "daemon/device/cuda/jpeg_color.cuh"
#include "daemon/device/cuda/transform.cuh"
