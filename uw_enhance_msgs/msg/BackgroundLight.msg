# The background light: the color that each pixel would have if only water were in its line of sight.

std_msgs/Header header                  # the camera frame's header, unchanged
builtin_interfaces/Time estimated_from  # stamp of the frame that the network processed: this frame or an earlier one
uint32 source_width                     # width of the camera frame in pixels; 1 to 32766
uint32 source_height                    # height of the camera frame in pixels; 1 to 32766
string model                            # lite, metaue, mtur or a weights file's name; empty if inference failed
string weights_hash                     # first 16 hex digits of the weights file's SHA-256; empty if inference failed
sensor_msgs/Image map                   # 32FC3 in R, G, B order, at least 64x64, covering the whole frame; 0 (black) to 1 (the camera's maximum value)
float32[3] mean                         # the map's mean R, G and B; 0 to 1
