"""From candidate intervals to prediction sets. Nothing here knows about models or methods."""
