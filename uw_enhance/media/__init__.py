"""ROS image encodings, bags, videos and image files. No module here imports rclpy."""
