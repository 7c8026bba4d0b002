"""Does a message signal suicidal thoughts or self-harm?"""
