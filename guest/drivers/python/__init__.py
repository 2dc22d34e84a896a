"""The driver that runs Python code for the guest.

The guest embeds these modules (see ../embed.py), and boot.py loads each one when it is first
needed. They run on Python 3.8 and later. Every import costs start-up time and is visible to the
code, so a module imports only what is built in until it needs more.
"""
