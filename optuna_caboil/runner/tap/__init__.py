"""Tells the search what an unchanged Python program does, such as the scores that it logs.

The program may run in another environment, where this folder is loaded under another name. So its
files import only each other, relatively, and the standard library of Python 3.8.
"""
