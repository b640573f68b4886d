task: In settings.json, change the port to 9090 and turn debug off.
files:
  settings.json: |
    {
      "host": "localhost",
      "port": 8000,
      "debug": true,
      "workers": 4
    }
  server.py: |
    import json

    with open("settings.json") as file:
        SETTINGS = json.load(file)
check: |
  from server import SETTINGS
  assert SETTINGS == {"host": "localhost", "port": 9090, "debug": False, "workers": 4}
solution:
  settings.json: |
    {
      "host": "localhost",
      "port": 9090,
      "debug": false,
      "workers": 4
    }
