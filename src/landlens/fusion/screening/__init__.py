"""Detection of unmarked cloud and shadow, by consistency in time and between the sensors.

excursions  How far an image lies outside the range of its neighbours in time.
coarse      Screening of a coarse image.
fine        Screening of a fine image.
"""
