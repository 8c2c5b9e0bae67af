# An enhanced image and both of its maps, so that a consumer needs no synchronizer.

std_msgs/Header header            # the camera frame's header, unchanged
bool enhanced                     # false if no correction was applied: strength is 0, or inference failed
sensor_msgs/Image image           # rgb8, bgr8 or mono8, of the camera frame's size
TransmissionMap transmission      # 0 to 1; all 1 if inference failed
BackgroundLight background_light  # 0 to 1; all 0 if inference failed
