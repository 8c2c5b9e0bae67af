# A stereo pair on left/image_raw and right/image_raw, with one correction for both views.
/**:
  ros__parameters:
    cameras: [left, right]
    share_correction: true
