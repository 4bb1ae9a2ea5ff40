#!/bin/sh
#SBATCH --mem=400M --time=10
python score.py
