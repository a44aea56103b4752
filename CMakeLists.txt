cmake_minimum_required(VERSION 3.25)
project(Quantscope VERSION 0.1.0 LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
option(CMAKE_COMPILE_WARNING_AS_ERROR "Treat compiler warnings as errors" ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# A fused multiply-add rounds once where the targets round twice, so contraction would break bit-exactness.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off -fopenmp-simd)
include_directories(${PROJECT_SOURCE_DIR})

find_package(CLI11 2.1 REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.4 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX 1.22 REQUIRED)
find_package(onnxruntime 1.24 REQUIRED)
find_package(TBB REQUIRED)
find_package(Vulkan 1.3 REQUIRED COMPONENTS glslc)
find_package(Qt6 6.4 REQUIRED COMPONENTS PrintSupport Svg Test Widgets)
find_package(QCustomPlotQt6 REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)

add_subdirectory(core)
add_subdirectory(resources)
add_subdirectory(widgets)
add_subdirectory(app)
include(resources/packaging.cmake)

# See core/base/thread_sanitizer.h.
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
    set_source_files_properties(core/base/parallel.cpp DIRECTORY core
        PROPERTIES COMPILE_OPTIONS "-fno-sanitize=thread;-DQUANTSCOPE_THREAD_SANITIZER")
    # Protobuf's headers would give each message one more byte than its library does.
    set_source_files_properties(core/model/onnx_file.cpp core/model/proto_read.cpp core/model/proto_write.cpp
        DIRECTORY core PROPERTIES COMPILE_OPTIONS -U__SANITIZE_THREAD__)
endif()

enable_testing()
add_subdirectory(tests)
