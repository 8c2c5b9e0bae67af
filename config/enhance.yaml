# Parameters of enhance_node, at their defaults. docs/node.md gives their descriptions and ranges.
/**:
  ros__parameters:
    model: lite
    device: auto
    resolution: guided
    strength: 1.0
    local_contrast: 1.0
    smoothing_s: 1.5
    hold_correction: false
    estimate_every: 0
    bit_depth: 0
    output_encoding: auto
    jpeg_quality: 90
    preview_quality: 50
    preview_width: 480
    preview_rate_hz: 5.0
    video_bit_rate_kbps: 2000
    video_width: 1280
    cameras: [""]
    share_correction: false
    transport: auto
    threads: 0
    autostart: true
