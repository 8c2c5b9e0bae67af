<?xml version="1.0"?>
<package format="3">
  <name>uw_enhance_msgs</name>
  <version>0.2.0</version>
  <description>Transmission, background-light and enhanced-frame messages for uw_enhance.</description>
  <maintainer email="maintainers@uw-enhance.example">uw_enhance maintainers</maintainer>
  <license>Apache-2.0</license>

  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <depend>builtin_interfaces</depend>
  <depend>sensor_msgs</depend>
  <depend>std_msgs</depend>
  <exec_depend>rosidl_default_runtime</exec_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>

  <export>
    <build_type>ament_cmake</build_type>
  </export>
</package>
