file(GLOB sources CONFIGURE_DEPENDS cli/* input/* window/*)
add_library(quantscope_app STATIC ${sources})
set_target_properties(quantscope_app PROPERTIES AUTOMOC ON)
target_link_libraries(quantscope_app PUBLIC quantscope_widgets PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)
qt_add_resources(quantscope_app guide PREFIX / BASE ../docs FILES ../docs/plots.md)

# For a program to link. Sanitizers bring an allocator of their own.
add_library(quantscope_allocator OBJECT allocator.cpp)
if(NOT CMAKE_CXX_FLAGS MATCHES "sanitize")
    find_library(JEMALLOC NAMES jemalloc libjemalloc.so.2 REQUIRED)
    target_link_libraries(quantscope_allocator PUBLIC ${JEMALLOC})
endif()

qt_add_executable(quantscope main.cpp)
qt_add_resources(quantscope icon PREFIX / BASE ../resources FILES ../resources/quantscope.png)
target_link_libraries(quantscope PRIVATE quantscope_allocator quantscope_app)
