target_sources(daemon PRIVATE completion_thread.c drain.c gpu.c images.c jpeg_decoder.c module.c
               slots.c staging_buffer.c staging_pool.c transform.c)
# A generated source belongs to the folder that has the rule for it.
add_library(daemon_kernels STATIC)
cuda_embed_kernels(daemon_kernels daemon_kernels kernels.cu)
target_link_libraries(daemon PUBLIC daemon_kernels)
