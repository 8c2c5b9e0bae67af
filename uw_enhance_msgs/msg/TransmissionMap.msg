# The fraction of the scene's light that reaches the camera, per color channel.
# It is a relative measure of haze, not a metric range.

std_msgs/Header header                  # the camera frame's header, unchanged
builtin_interfaces/Time estimated_from  # stamp of the frame that the network processed: this frame or an earlier one
uint32 source_width                     # width of the camera frame in pixels; 1 to 32766
uint32 source_height                    # height of the camera frame in pixels; 1 to 32766
string model                            # lite, metaue, mtur or a weights file's name; empty if inference failed
string weights_hash                     # first 16 hex digits of the weights file's SHA-256; empty if inference failed
sensor_msgs/Image map                   # 32FC3 in R, G, B order, at least 64x64, covering the whole frame; 0 (only haze) to 1 (clear)
