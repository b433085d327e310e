# Needs no CUDA, so that any system test can link it.
add_library(sim_control STATIC control.c)
target_link_libraries(sim_control PUBLIC ${CMAKE_DL_LIBS})

if(NOT WITH_CUDA)
    return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/sim)

file(GLOB kernels CONFIGURE_DEPENDS kernels_*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
# Kernels alias freely and name nvcc's pragmas. TSan cannot follow the fibers that they run on. TLS
# descriptors make threadIdx cheap in a library that is loaded late.
add_library(sim_kernels OBJECT grid.cpp ${kernels})
target_compile_options(sim_kernels PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas
                       -fno-sanitize=thread $<$<CXX_COMPILER_ID:GNU>:-mtls-dialect=gnu2>)
target_compile_features(sim_kernels PRIVATE cxx_std_17)
target_link_libraries(sim_kernels PUBLIC cuda_headers)
add_library(sim_cuda SHARED copy.c driver.c event.c memory.c module.c names.c stream.c)
target_link_libraries(sim_cuda PUBLIC cuda_headers Threads::Threads PRIVATE sim_kernels)
target_link_options(sim_cuda PRIVATE LINKER:-z,defs,-z,nodelete,-Bsymbolic
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(sim_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_executable(sim_tests sim_test.c)
target_link_libraries(sim_tests PRIVATE gpu_support sim_control)
add_test(NAME sim_tests COMMAND sim_tests --jobs 2)
set_tests_properties(sim_tests PROPERTIES ENVIRONMENT
    "BATCHRING_TEST_DEVICE=sim;BATCHRING_SIM_SEED=1;LD_LIBRARY_PATH=${CMAKE_LIBRARY_OUTPUT_DIRECTORY}")
