"""Mission file formats.

mission : the format-independent mission
litchi : Litchi CSV
qgroundcontrol : QGroundControl plan
wpml : DJI WPML
"""
