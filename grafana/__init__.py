"""Generates the dashboards. After a change: make dashboards"""
