"""The QGIS Processing plugin.

plugin : the code that runs in QGIS, which imports nothing from landlens
packaging : description of the commands, and the installable archive
"""
