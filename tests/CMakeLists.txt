add_library(test_support STATIC support/support.cpp)
target_link_libraries(test_support PUBLIC quantscope_app Qt6::Test)
target_compile_definitions(test_support PUBLIC
    SHARED_FOLDER="${PROJECT_SOURCE_DIR}/../shared" BINARY_FOLDER="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

add_executable(stock_runtime support/stock_runtime.cpp)
target_link_libraries(stock_runtime PRIVATE quantscope_core)

file(GLOB tests CONFIGURE_DEPENDS */*_test.cpp)
foreach(source ${tests})
    cmake_path(GET source STEM name)
    add_executable(${name} ${source})
    set_target_properties(${name} PROPERTIES AUTOMOC ON)
    target_compile_options(${name} PRIVATE -O1) # they compile faster, and the code under test is in the libraries
    target_link_libraries(${name} PRIVATE test_support)
    add_dependencies(${name} quantscope stock_runtime)
    add_test(NAME ${name} COMMAND ${name})
    # Qt Test exits with 0 after a skip, which would hide it.
    set_tests_properties(${name} PROPERTIES ENVIRONMENT QT_QPA_PLATFORM=offscreen SKIP_REGULAR_EXPRESSION "0 failed, [1-9][0-9]* skipped")
endforeach()

add_subdirectory(benchmarks)
