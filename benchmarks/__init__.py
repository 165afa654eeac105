"""Run with: python -m benchmarks --help"""
