file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h)
add_library(quantscope_widgets STATIC ${sources})
set_target_properties(quantscope_widgets PROPERTIES AUTOMOC ON)
target_link_libraries(quantscope_widgets PUBLIC quantscope_core Qt6::Widgets PRIVATE Qt6::Svg QCustomPlotQt6::QCustomPlotQt6)
