"""An ordinary Flower app. Only server_app.py knows of IntFedSV."""
