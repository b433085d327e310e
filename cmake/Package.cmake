# What is installed besides the programs and the library, and the .deb that `cpack` makes of it all.
include(CMakePackageConfigHelpers)

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/batchring)
install(EXPORT batchring NAMESPACE batchring:: FILE batchring-config.cmake
        DESTINATION ${cmake_folder})
write_basic_package_version_file(batchring-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/batchring-config-version.cmake DESTINATION ${cmake_folder})

file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
string(REGEX REPLACE "/$" "" pc_to_prefix ${pc_to_prefix})
configure_file(cmake/batchring.pc.in batchring.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/batchring.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(DIRECTORY systemd/ DESTINATION lib/systemd/system)
install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

function(manual_page page summary source)
    string(REGEX MATCH "[0-9]$" section ${page})
    set(out ${PROJECT_BINARY_DIR}/${page}.gz)
    add_custom_command(
        OUTPUT ${out} DEPENDS cmake/man.sh ${source} VERBATIM COMMAND_EXPAND_LISTS
        COMMAND ${PROJECT_SOURCE_DIR}/cmake/man.sh ${out} ${PROJECT_VERSION} ${summary} ${source}
                $<TARGET_PROPERTY:manual,PAGES>)
    set_property(TARGET manual APPEND PROPERTY PAGES ${page})
    target_sources(manual PRIVATE ${out})
    install(FILES ${out} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endfunction()

find_program(LOWDOWN lowdown)
if(LOWDOWN AND NOT BATCHRING_SANITIZE)
    add_custom_target(manual ALL)
    set(docs ${PROJECT_SOURCE_DIR}/docs)
    manual_page(batchring.1 "read from, watch and check a batchring daemon" $<TARGET_FILE:tool>)
    manual_page(batchringd.8 "make training batches and lend them to trainers" ${docs}/operations.md)
    manual_page(batchring-options.7 "what a batch contains" ${docs}/options.md)
    manual_page(batchring-datasets.7 "what batchring can read" ${docs}/datasets.md)
    manual_page(batchring-augmentations.7 "augment images" ${docs}/augmentations.md)
    manual_page(libbatchring.3 "receive training batches" ${docs}/c-api.md)
endif()

# If `sudo cmake --install` were the first to write this, its owner could no longer make a package.
if(NOT EXISTS ${PROJECT_BINARY_DIR}/install_manifest.txt)
    file(TOUCH ${PROJECT_BINARY_DIR}/install_manifest.txt)
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The batchring project")
set(CPACK_PACKAGE_DESCRIPTION "The daemon, its systemd units, the batchring tool and the C library.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA deploy/debian/*)
set(CPACK_SOURCE_GENERATOR "")
include(CPack)
