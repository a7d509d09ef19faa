"""Brings labels together with the events they are about."""
