pkg_check_modules(CRITERION REQUIRED IMPORTED_TARGET criterion)
if(WITH_CUDA)
    enable_language(CXX) # the kernels, compiled for the host
endif()

# The daemon exits without waiting for a ring that is being freed, whose threads are then unjoined.
# The leftovers test counts threads.
set(tsan_options atexit_sleep_ms=0:report_thread_leaks=0)
string(APPEND tsan_options :suppressions=${PROJECT_SOURCE_DIR}/tests/support/tsan.supp)

# Adds `target` to ctest three times: on cpu, on the simulated driver, and on a real GPU, where its
# tests report a skip if there is none.
function(test_on_each_device target)
    foreach(device cpu sim gpu)
        set(environment BATCHRING_TEST_DEVICE=${device} TSAN_OPTIONS=${tsan_options})
        if(device STREQUAL sim)
            list(APPEND environment LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/lib/sim)
        endif()
        if(WITH_CUDA OR device STREQUAL cpu)
            add_test(NAME ${target}.${device} COMMAND ${target} --jobs 3)
            set_tests_properties(${target}.${device} PROPERTIES ENVIRONMENT "${environment}"
                                 FAIL_REGULAR_EXPRESSION "THE DAEMON FAILED")
        endif()
    endforeach()
endfunction()

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
endforeach()
