"""Discovery and parsing of the input files of a flight.

Modules, in pipeline order:

- `flight_files`: the images, videos and sidecar files in a directory.
- `photo_metadata`: EXIF and XMP tags, and image decoding.
- `srt_reader`: DJI flight logs in SRT subtitles.
- `video_frames`: frame selection and extraction.
- `odm_reader`: the OpenDroneMap text format of gcp_list.txt and geo.txt.
- `survey_points`: ground control marks and photo positions, from those files or a GeoDataFrame.
- `flight_dataset`: the usable photos, and a log of the excluded files.
- `pose_priors`: tags and ground control as arrays in one local frame.
"""
