# What `cmake --install` and the packages hold. Libraries that are not the system's go along, in lib/quantscope.
set_target_properties(quantscope PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/quantscope")
install(TARGETS quantscope RUNTIME_DEPENDENCY_SET libraries)
install(RUNTIME_DEPENDENCY_SET libraries DESTINATION lib/quantscope
    PRE_EXCLUDE_REGEXES "^libQ" "^libzip" "^libfmt" POST_EXCLUDE_REGEXES "^/(usr/)?lib")
foreach(prefix ${CMAKE_PREFIX_PATH})
    install(DIRECTORY ${prefix}/share/licenses DESTINATION share/doc/quantscope OPTIONAL)
endforeach()

install(DIRECTORY ${PROJECT_BINARY_DIR}/share/quantscope DESTINATION share)
install(DIRECTORY docs DESTINATION share/doc/quantscope)
install(FILES README.md CHANGELOG.md DESTINATION share/doc/quantscope)
install(FILES resources/quantscope.desktop DESTINATION share/applications)
install(FILES resources/quantscope.png DESTINATION share/icons/hicolor/128x128/apps)
install(FILES resources/file_types.xml DESTINATION share/mime/packages RENAME quantscope.xml)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME quantscope)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PACKAGE_CONTACT "The Quantscope project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Inspect, export and validate quantized ONNX models")
set(CPACK_PACKAGE_DESCRIPTION "It links QCustomPlot, so this program is under the GNU GPL, version 3 or later.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "fonts-dejavu-core, libfmt9, libqcustomplot2.1-qt6, libqt6svg6, libqt6widgets6, \
libzip4, qt6-image-formats-plugins, qt6-qpa-plugins")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "mesa-vulkan-drivers | vulkan-icd")
include(CPack)
