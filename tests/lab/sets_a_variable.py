import os

os.environ["LAB_SET_ON_IMPORT"] = "yes"
