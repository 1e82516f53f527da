VERSION = "0.2.0"
# Raise it with any change that gives the same submission another status, baseline or reward. Runs, cached verdicts and
# a server's clients each keep to one version.
JUDGE_RULES = 2
