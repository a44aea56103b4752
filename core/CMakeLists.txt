# The kernels stand alone, without ONNX, so that benchmarks and other back ends can link just them.
file(GLOB kernel_sources CONFIGURE_DEPENDS base/*.cpp conv/*.cpp cpu/*.cpp formats/*.cpp gpu/*.cpp kernels/*.cpp)
add_library(quantscope_kernels STATIC ${kernel_sources})
target_link_libraries(quantscope_kernels PUBLIC fmt::fmt hwy::hwy PRIVATE nlohmann_json::nlohmann_json TBB::tbb)

# The shader is embedded, with and without packed dot products. Vulkan's loader is opened at run time, not linked.
foreach(form plain packed)
    add_custom_command(OUTPUT shaders/conv_${form}.inc
        COMMAND Vulkan::glslc -Werror -mfmt=num -I${PROJECT_SOURCE_DIR} -DDOT_IS_${form}
            ${CMAKE_CURRENT_SOURCE_DIR}/gpu/conv.comp -o shaders/conv_${form}.inc
        DEPENDS gpu/conv.comp gpu/requantize.glsl)
    target_sources(quantscope_kernels PRIVATE shaders/conv_${form}.inc)
endforeach()
set_source_files_properties(gpu/gpu.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/shaders)
target_link_libraries(quantscope_kernels PRIVATE Vulkan::Headers ${CMAKE_DL_LIBS})

# These targets add no instruction that the kernels use, or have vectors of no fixed size.
target_compile_definitions(quantscope_kernels PUBLIC
    "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")

# Libraries from conda-forge need the C++ runtime that lies beside them, which is newer than the system's.
get_target_property(onnxruntime_library onnxruntime::onnxruntime LOCATION)
cmake_path(GET onnxruntime_library PARENT_PATH onnxruntime_folder)
file(GLOB bundled_cxx_runtime ${onnxruntime_folder}/libstdc++.so.6)
target_link_libraries(quantscope_kernels PUBLIC ${bundled_cxx_runtime})

add_library(quantscope_onnx INTERFACE)
target_link_libraries(quantscope_onnx INTERFACE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf onnxruntime::onnxruntime)
find_path(ONNXRUNTIME_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
target_include_directories(quantscope_onnx SYSTEM INTERFACE ${ONNXRUNTIME_HEADERS})

file(GLOB core_sources CONFIGURE_DEPENDS
    analysis/*.cpp data/*.cpp measure/*.cpp model/*.cpp quantize/*.cpp report/*.cpp runtime/*.cpp tune/*.cpp)
add_library(quantscope_core STATIC ${core_sources})
target_compile_definitions(quantscope_core PUBLIC QUANTSCOPE_VERSION="${PROJECT_VERSION}")
target_link_libraries(quantscope_core
    PUBLIC quantscope_kernels
    PRIVATE quantscope_onnx Eigen3::Eigen nlohmann_json::nlohmann_json PkgConfig::libzip)

# Eigen has no run-time dispatch, so its large products go to OpenBLAS.
find_library(OPENBLAS NAMES openblas libopenblas.so.0 HINTS ${onnxruntime_folder} REQUIRED)
target_compile_definitions(quantscope_core PRIVATE EIGEN_USE_BLAS)
target_link_libraries(quantscope_core PRIVATE ${OPENBLAS})
