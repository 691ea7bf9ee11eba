"""Planning of drone surveys.

parameters : the options of `plan_flight`
cameras : camera presets
flight_lines : flight lines and exposure positions over an area
terrain : ground elevation under the route
waypoints : waypoints at a constant height above the ground
flight_geometry : altitude, photo spacing, speed and endurance
flight_plan : the complete plan, and its missions
export : mission file formats
outputs : map layers, summary values and the typed result
report : the report page
pipeline : the job and its public function
"""
