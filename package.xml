<?xml version="1.0"?>
<package format="3">
  <name>uw_enhance</name>
  <version>0.2.0</version>
  <description>Real-time underwater image enhancement for robots.</description>
  <maintainer email="maintainers@uw-enhance.example">uw_enhance maintainers</maintainer>
  <license file="LICENSE">Apache-2.0</license>
  <license file="uw_enhance/weights/LICENSE.md">Weights: trained on data that is for academic use only</license>

  <!-- The Python libraries are in setup.py, and come from pip: see docs/install.md. -->
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-psutil</exec_depend>
  <exec_depend>python3-yaml</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>uw_enhance_msgs</exec_depend>
  <!-- Optional: only detection messages need it. -->
  <exec_depend>vision_msgs</exec_depend>
  <test_depend>python3-pytest</test_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
