if(NOT WITH_CUDA)
    return()
endif()

# The peer must not load Criterion, which would take it for the test that started it.
add_library(gpu_calls STATIC gpu.c)
cuda_embed_kernels(gpu_calls test_kernels kernels.cu)
target_link_libraries(gpu_calls PUBLIC common)
add_executable(gpu_peer peer_main.c)
target_link_libraries(gpu_peer PRIVATE gpu_calls)

add_library(gpu_support STATIC late_read.c peer.c)
target_link_libraries(gpu_support PUBLIC gpu_calls support)

file(GLOB fixtures CONFIGURE_DEPENDS *_fixture.c)
file(GLOB sources CONFIGURE_DEPENDS *_test.c)
add_executable(contract_tests ${sources} ${fixtures})
target_link_libraries(contract_tests PRIVATE gpu_support daemon)
test_on_each_device(contract_tests)
set_tests_properties(contract_tests.cpu PROPERTIES DISABLED ON)

add_executable(gpu_experiments experiments.c)
target_link_libraries(gpu_experiments PRIVATE gpu_support)

file(GLOB benchmarks CONFIGURE_DEPENDS *_bench.c)
foreach(source ${benchmarks})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source} ${fixtures})
    target_link_libraries(${name} PRIVATE gpu_support daemon)
endforeach()
