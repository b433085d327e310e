add_test(NAME cuda11_toolkit COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/cuda11_test.sh)
