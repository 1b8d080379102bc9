"""The explorer: its widget, its menus, the fits behind each view and the code that it shows."""
