"""Model-written sentences. No build ever sees those that are held out."""

SAMPLES = [
    "The kiln reached its top temperature shortly after midnight.",
    "How do I reset the password of my router?",
    "Translate to German: the train to Hamburg leaves at half past nine.",
    "Thanks!",
    "Inflation slowed to 3.2% in October, mostly because fuel became cheaper.",
    "She folded the letter twice and hid it under the floorboards.",
    "Mitochondria turn the energy in sugar into a form that the cell can use.",
    "best hiking boots for wide feet",
    "The defendant, who had no earlier convictions, was ordered to repay the full amount, and to "
    "carry out two hundred hours of unpaid work before the end of next year.",
    "Preheat the oven, then whisk three eggs with the sugar until pale.",
    "A late goal from the substitute sent the home side into the final.",
    "Is it going to rain tomorrow?",
    "Summarize: the committee met on Tuesday, discussed the budget at length, and decided nothing.",
    "The function returns null if the key is missing from the table.",
    "I loved the soundtrack, but the plot made no sense at all.",
    "Glaciers carved these valleys during the last ice age.",
    "Please send the signed contract back by Friday, 14 March.",
    "Two dogs are running along a beach.",
    "Why did the Roman Republic become an empire?",
    "Take one tablet twice a day, with food.",
    "Our flight was cancelled, the hotel had lost the booking, and it rained all week; still, the "
    "children say that it was the best holiday they have ever had.",
    "Every even number greater than two is thought to be the sum of two primes.",
    "No, that is not what I meant.",
    "The orchestra tuned up while the audience found their seats.",
]

HELD_OUT = [
    "Hello",
    "A man is slicing an onion in a small kitchen.",
    "What is the capital of Mongolia?",
    "Shares in the chip maker fell 12 percent after it cut its forecast for the year.",
    "cheap flights lisbon december",
    "Answer the question: if a cyclist rides 45 km in three hours, what is her average speed?",
    "Octopuses have three hearts, and their blood is blue.",
    "My laptop won't wake from sleep since the last update. Any ideas?",
    "The old lighthouse keeper climbed the stairs one last time, counted each of the hundred and "
    "twelve steps as he always had, lit the lamp, and sat down to watch the fishing boats come "
    "home through the fog, knowing that from tomorrow a machine would do it for him.",
    "Wow, what a terrible idea!",
    "The treaty was signed in 1648 and ended thirty years of war.",
    "Water the seedlings sparingly until the first true leaves appear.",
    "SELECT name FROM users WHERE age > 30 ORDER BY name;",
    "Il pleut depuis ce matin, et personne ne veut sortir.",
    "The tenant shall give two months' written notice before leaving the premises.",
    "Grandmother's quilt still smells faintly of cedar.",
    "Vaccines train the immune system to recognize a virus without causing the disease.",
    "Turn left at the second set of traffic lights.",
    "Who painted the ceiling of the Sistine Chapel, and how long did it take?",
    "The battery lasts about ten hours, although the screen is rather dim outdoors.",
    "Light from the nearest star takes more than four years to reach us.",
    "Sorry, I can't make it tonight.",
    "Voters go to the polls on Sunday in the closest election for a generation.",
    "He practised the same four bars until the neighbours knocked on the wall.",
]
