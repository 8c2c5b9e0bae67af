# colcon does not look below a package.xml, so it has to be told about the messages.
build:
  base-paths: [., uw_enhance_msgs]
test:
  base-paths: [., uw_enhance_msgs]
list:
  base-paths: [., uw_enhance_msgs]
