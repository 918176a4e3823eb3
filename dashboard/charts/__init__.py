"""Pure functions from tables to charts, shared by the dashboard and the report."""
