"""`uw-enhance live`: a video stream in; a web page, a video stream and a recording out."""
