"""Membership inference: did a model train on a given function?"""
