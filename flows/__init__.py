"""The Prefect flows that order the stages, and the services that they run on."""
