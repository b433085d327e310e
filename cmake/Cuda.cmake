# Finds what the cuda device is built from. Nothing links against CUDA: it is loaded at run time.
# Sets WITH_CUDA, and defines the target cuda_headers and the function cuda_embed_kernels.
option(BATCHRING_CUDA "Build the cuda device if the CUDA Toolkit is installed" ON)

find_program(NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NVCC)
    file(REAL_PATH ${NVCC} nvcc_file)
    cmake_path(GET nvcc_file PARENT_PATH cuda_bin)
    execute_process(COMMAND ${NVCC} --version OUTPUT_VARIABLE nvcc_version)
    string(REGEX REPLACE ".*release ([0-9.]+).*" "\\1" nvcc_version "${nvcc_version}")
    find_program(BIN2C bin2c HINTS ${cuda_bin})
    find_path(CUDA_INCLUDE cudaTypedefs.h HINTS ${cuda_bin}/../include)
endif()

set(WITH_CUDA OFF)
if(NOT BATCHRING_CUDA)
    message(STATUS "BATCHRING_CUDA is off: this build serves cpu only")
elseif(NVCC AND nvcc_version VERSION_LESS 12.0)
    message(STATUS "${NVCC} is from CUDA ${nvcc_version}, and the cuda device needs 12.0 or later "
                   "(CUDA_HOME selects a toolkit for a new build directory): "
                   "this build serves cpu only")
elseif(NOT (NVCC AND BIN2C AND CUDA_INCLUDE))
    message(STATUS "No CUDA Toolkit found: this build serves cpu only")
else()
    message(STATUS "This build serves cpu and cuda")
    set(WITH_CUDA ON)
    add_library(cuda_headers INTERFACE)
    target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE})
    target_compile_definitions(cuda_headers INTERFACE WITH_CUDA)
endif()

# Adds the kernels of `source` to `target` as `const unsigned long long symbol[]`, for
# cuda_load_module. The array has two images, one directly after the other:
# - a fatbin for sm_75 to sm_120, with PTX for later GPUs;
# - NUL-terminated PTX of ISA 8.0, for drivers from CUDA 12.0 up to the toolkit's version.
# nvcc cannot emit an older ISA, so the .version directive is rewritten and a later optimization
# hint removed. Assembling the result fails the build if a kernel uses an instruction that ISA
# 8.0 lacks.
function(cuda_embed_kernels target symbol source)
    execute_process(COMMAND ${NVCC} --list-gpu-code OUTPUT_VARIABLE known)
    set(codes -gencode=arch=compute_75,code=compute_75)
    foreach(sm 75 80 86 89 90 100 120)
        if(known MATCHES "sm_${sm}\n")
            list(APPEND codes -gencode=arch=compute_${sm},code=sm_${sm})
        endif()
    endforeach()
    # nvcc 12.0 crashes on the daemon's kernels with -lineinfo, which only profilers need.
    set(line_info "")
    if(nvcc_version VERSION_GREATER_EQUAL 13.0)
        set(line_info -lineinfo)
    endif()
    set(out ${CMAKE_CURRENT_BINARY_DIR}/${symbol})
    set(arguments -O3 --fmad=false -I${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/${source})
    add_custom_command(
        OUTPUT ${out}.c
        COMMAND ${NVCC} --fatbin ${codes} --threads 0 ${line_info} ${arguments}
                -MD -MT ${out}.c -MF ${out}.d -o ${out}.fatbin
        COMMAND ${NVCC} --ptx -arch=compute_75 ${arguments} -o ${out}.ptx
        COMMAND sed -i -e "s/^[.]version .*/.version 8.0/" -e "/[.]pragma .used_bytes_mask/d"
                ${out}.ptx
        COMMAND ${NVCC} --cubin -arch=sm_75 ${out}.ptx -o ${out}.cubin
        COMMAND cat ${out}.fatbin ${out}.ptx > ${out}.images
        COMMAND ${BIN2C} --const --type longlong --padd 0 --name ${symbol} ${out}.images > ${out}.c
        DEPENDS ${source}
        DEPFILE ${out}.d
        VERBATIM)
    target_sources(${target} PRIVATE ${out}.c)
endfunction()
