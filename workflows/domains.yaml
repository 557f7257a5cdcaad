# A goal, a knowledge base and a system prompt are generated for each conversation.
domains:
  - name: Finance
    description: A retail bank's cards, loans and disputed payments.
  - name: Healthcare
    description: A clinic's appointments, referrals and prescriptions.
  - name: Travel
    description: An airline's bookings, changes and lost bags.
  - Education
  - Government services
