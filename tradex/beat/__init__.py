"""What goes on unattended: schedules, alerts, and the rounds that run them."""
