add_library(batchring SHARED
    attachment.c batch.c courier.c description.c device_choice.c link.c loader.c mapping.c
    mapping_cpu.c position.c query.c wait.c $<$<BOOL:${WITH_CUDA}>:mapping_cuda.c>)
target_link_libraries(batchring PRIVATE common)
target_link_options(batchring PRIVATE
    -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/libbatchring.map)
set_target_properties(batchring PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION 0 PUBLIC_HEADER include/batchring.h
    LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/libbatchring.map)
install(TARGETS batchring EXPORT batchring INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

add_subdirectory(cli)
add_subdirectory(examples)
