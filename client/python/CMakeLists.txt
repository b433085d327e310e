# The wheel: the extension, with the library, the daemon and the tool. pyproject.toml starts here.
cmake_minimum_required(VERSION 3.22...3.30)
project(batchring_wheel LANGUAGES C)

add_subdirectory(../.. core EXCLUDE_FROM_ALL)
include(Native.cmake)

set_target_properties(batchringd tool PROPERTIES EXCLUDE_FROM_ALL OFF INSTALL_RPATH $ORIGIN/../lib)
install(TARGETS _native DESTINATION batchring)
install(TARGETS batchringd tool DESTINATION batchring/bin)
# A wheel cannot hold links, so the library goes in once, under the name that programs ask for.
install(PROGRAMS $<TARGET_FILE:batchring> DESTINATION batchring/lib
        RENAME $<TARGET_SONAME_FILE_NAME:batchring>)
