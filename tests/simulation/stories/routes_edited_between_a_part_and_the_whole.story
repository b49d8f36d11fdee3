Configuration(source='server', routes='by content')
begin()
edit_routes(changes={'routes': 'three copies'})
edit_routes_midway(changes={'routes': 'two copies'})
