apiVersion: v2
name: chart
description: A DGD and its policy, for the manual.
version: 0.1.0
